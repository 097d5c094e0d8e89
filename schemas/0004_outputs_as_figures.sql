-- No table changes. The runs in `store.observations` lose their outputs' sketches and keep figures,
-- which `history/sketches.py` works out. An older release would misjudge those, so the version rises.

COMMENT ON COLUMN store.observations.observed IS 'zlib of JSON: the run, with figures of its outputs';
