"""Files that earlier releases wrote, and the script that adds to them."""
