"""Join data sets from several sources: `concat_datasets` and the steps that it takes."""
