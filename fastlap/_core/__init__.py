"""The compiled core. target.pxd is the contract between its models and its algorithms."""
