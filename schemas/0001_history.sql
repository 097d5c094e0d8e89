-- Format version 1. The views in `main` are the public part; the schema `store` is private.
-- Times are UTC.

CREATE SCHEMA store;

CREATE TABLE store.versions (format_version INTEGER NOT NULL, derivation_version INTEGER);
INSERT INTO store.versions VALUES (0, NULL);

-- Each engine once, however many runs measured it.
CREATE TABLE store.engines (
    engine_id VARCHAR PRIMARY KEY,
    observed BLOB NOT NULL USING COMPRESSION uncompressed -- zlib of JSON: the layer info, the model's graph, the profile's names
);

CREATE TABLE store.observations (
    run_id VARCHAR PRIMARY KEY,
    observed BLOB NOT NULL USING COMPRESSION uncompressed, -- zlib of JSON: the run, less what stands in `engines` and below
    mean_ms DOUBLE[] -- by row of the profile
);

CREATE TABLE store.amendments (amendment_id VARCHAR PRIMARY KEY, voided_run_id VARCHAR, record VARCHAR NOT NULL);

-- What the last pull could not read.
CREATE TABLE store.gaps (source VARCHAR NOT NULL, record VARCHAR NOT NULL);

-- The rest is derived from the above, and is rewritten when an alias or a release changes it.
CREATE TABLE store.runs (
    run_id VARCHAR NOT NULL,
    engine_id VARCHAR NOT NULL,
    stored_model VARCHAR NOT NULL,
    stored_gpu VARCHAR NOT NULL,
    model VARCHAR NOT NULL,
    gpu VARCHAR NOT NULL,
    backend VARCHAR NOT NULL,
    shapes VARCHAR,
    commit_sha VARCHAR NOT NULL,
    parents VARCHAR NOT NULL, -- separated by spaces
    committed_at TIMESTAMP,
    subject VARCHAR,
    recorded_at TIMESTAMP NOT NULL,
    origin VARCHAR NOT NULL,
    branch VARCHAR,
    dirty BOOLEAN NOT NULL,
    disturbed BOOLEAN NOT NULL,
    pulled BOOLEAN NOT NULL,
    tools VARCHAR NOT NULL, -- JSON, like the next two
    timing_mode VARCHAR NOT NULL,
    confirmation VARCHAR,
    model_hash VARCHAR,
    options_hash VARCHAR,
    engine_hash VARCHAR,
    p90_ms DOUBLE,
    p99_ms DOUBLE,
    throughput_qps DOUBLE,
    engine_bytes BIGINT,
    device_memory_bytes BIGINT,
    build_s DOUBLE,
    layers BIGINT,
    params BIGINT,
    macs BIGINT,
    flops BIGINT,
    cost_coverage DOUBLE,
    reformat_count BIGINT,
    reformat_ms DOUBLE,
    layer_sum_ms DOUBLE,
    latency_ms DOUBLE,
    looped_ms DOUBLE[] -- by layer; only where a loop gives some layer several rows of the profile
);

CREATE TABLE store.engine_layers (
    engine_id VARCHAR NOT NULL,
    position INTEGER NOT NULL,
    name VARCHAR NOT NULL,
    type VARCHAR,
    params BIGINT,
    macs BIGINT,
    profile_row INTEGER
);

CREATE VIEW store.live_runs AS
SELECT * FROM store.runs
WHERE run_id NOT IN (SELECT voided_run_id FROM store.amendments WHERE voided_run_id IS NOT NULL);

CREATE VIEW runs AS
SELECT
    run_id, commit_sha, model, gpu, backend, shapes,
    layers, params, macs, flops, cost_coverage, reformat_count, reformat_ms, layer_sum_ms, latency_ms,
    p90_ms, p99_ms, throughput_qps, engine_bytes, device_memory_bytes, build_s,
    list_filter(string_split(parents, ' '), lambda parent: parent <> '') AS parents,
    committed_at, subject, branch, recorded_at, origin, dirty, disturbed,
    tools, timing_mode, model_hash, options_hash, engine_hash
FROM store.live_runs;

CREATE VIEW layers AS
SELECT
    r.run_id, l.position, l.name, l.type,
    coalesce(r.looped_ms[l.position + 1], o.mean_ms[l.profile_row + 1]) AS latency_ms,
    l.params, l.macs, 2 * l.macs AS flops
FROM store.live_runs r
JOIN store.observations o USING (run_id)
JOIN store.engine_layers l USING (engine_id);
