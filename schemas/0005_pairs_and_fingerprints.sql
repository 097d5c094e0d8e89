-- A run has any number of pairs, and the hash of its setup. All are derived from `store.observations`.

ALTER TABLE store.runs RENAME COLUMN confirmation TO pairs; -- JSON
ALTER TABLE store.runs ADD COLUMN why_unpaired VARCHAR;
ALTER TABLE store.runs ADD COLUMN repeats_ms DOUBLE[];
ALTER TABLE store.runs ADD COLUMN fingerprint VARCHAR;
ALTER TABLE store.runs ADD COLUMN backend_name VARCHAR;
ALTER TABLE store.runs ADD COLUMN baseline_of VARCHAR;
ALTER TABLE store.runs ADD COLUMN is_trial BOOLEAN;
UPDATE store.runs SET pairs = NULL;
