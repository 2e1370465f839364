-- Mini-batches with local and global aggregation, as Flink's guide to tuning advises. Each checkpoint flushes them, so
-- the long latency is never reached.
SET 'table.exec.mini-batch.enabled' = 'true';
SET 'table.exec.mini-batch.allow-latency' = '1 min';
SET 'table.exec.mini-batch.size' = '1000000';
SET 'table.optimizer.agg-phase-strategy' = 'TWO_PHASE';
