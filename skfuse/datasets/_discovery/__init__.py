"""Find the files of a data set, and pair images with their masks and table rows."""
