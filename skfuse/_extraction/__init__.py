"""The engine that computes per-image outputs, reading and decoding each file once for all jobs.

The path of an image, from `transform` to a row of features:

1. `base.CachedTransformer` describes its computation as a `job.Job`.
2. `scheduler.ExtractionScheduler` returns the outputs that it finds in the cache without reading
   a file. It groups the other images into batches, and gives each batch to a thread.
   `shard_locks.ShardLocks` keeps other processes from computing the same images.
3. `batch_executor.BatchExecutor` reads and hashes the file, and looks it up again. On a cache
   miss it decodes the image, calls each job's `compute`, and stores the outputs.
4. The scheduler stacks each job's outputs into a matrix.
"""
