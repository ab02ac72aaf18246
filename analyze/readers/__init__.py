"""One reader per file format. Each fills the tables of `sql/schema.sql`."""
