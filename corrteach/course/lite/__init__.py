"""The course in a browser: a JupyterLite site, whose Python is Pyodide."""
