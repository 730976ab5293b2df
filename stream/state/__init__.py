"""The snapshot container, and the migrations from earlier releases' state."""
