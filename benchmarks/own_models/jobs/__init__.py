"""The measurements. Each module's `measure(name, seed, ...)` is called once in a new process, and returns a dict."""
