"""What the Python interface needs: frames in and out, and keywords."""
