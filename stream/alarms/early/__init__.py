"""Early alarms: a deep loss or a silence in short records, raised before its hour closes."""
