-- The image's entry point runs this in POSTGRES_DB, when it starts on an empty volume.
CREATE EXTENSION beehive;
