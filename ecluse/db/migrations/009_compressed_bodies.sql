-- A body over 2 KB is compressed in its row. Whole, one of 4 KB would take a page of 8 KB to itself.
-- MAIN keeps every other value in the row too, unless the row cannot fit a page. Stored rows stay as they are.
-- Without lz4 nothing changes: the other method costs more than it saves.
DO $$ BEGIN
    IF EXISTS (SELECT FROM pg_attribute WHERE attrelid = 'content'::regclass AND attcompression = 'l') THEN
        ALTER TABLE content RESET (toast_tuple_target),
            ALTER body SET STORAGE MAIN, ALTER tags SET STORAGE MAIN, ALTER topic SET STORAGE MAIN,
            ALTER message_id SET STORAGE MAIN, ALTER sender SET STORAGE MAIN, ALTER tenant SET STORAGE MAIN;
    END IF;
END $$;
