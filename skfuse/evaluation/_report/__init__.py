"""The HTML report, and the export of its tables and figures."""
