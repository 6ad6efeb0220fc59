"""Read labels, group ids and patient features from CSV files and Excel workbooks."""
