-- The options that every job's tables share.

DEFINE source AS
    'properties.bootstrap.servers' = '${brokers}', 'properties.isolation.level' = 'read_committed',
    -- Offsets are in the checkpoint already.
    'properties.commit.offsets.on.checkpoint' = 'false',
    -- Fewer, larger handovers from the fetcher, and socket buffers that the kernel sizes.
    'properties.max.poll.records' = '2000', 'properties.receive.buffer.bytes' = '-1';

DEFINE stream AS 'connector' = 'kafka', 'format' = 'json', 'scan.startup.mode' = 'earliest-offset', ${source};

DEFINE sink AS
    'value.format' = 'json', 'value.json.encode.decimal-as-plain-number' = 'true',
    'properties.bootstrap.servers' = '${brokers}',
    'sink.delivery-guarantee' = 'exactly-once',
    -- Transactional ids are used again, which spares the broker a new one at each checkpoint.
    'sink.transaction-naming-strategy' = 'POOLING',
    -- The most that a broker allows by default.
    'properties.transaction.timeout.ms' = '900000',
    -- Large batches. A checkpoint flushes them, so lingering adds no latency.
    'properties.batch.size' = '262144', 'properties.linger.ms' = '100', 'properties.send.buffer.bytes' = '-1',
    -- As the other contenders compress.
    'properties.compression.type' = 'lz4',
    -- A transaction that closely follows another is refused at first.
    'properties.retry.backoff.ms' = '2';

DEFINE window AS 'connector' = 'upsert-kafka', 'key.format' = 'json', ${sink};
