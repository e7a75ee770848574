import os

# Tests compile afresh, and leave the user's cache alone. So do the commands that they start.
os.environ["INSITU_CACHE"] = "off"
