"""Tools that know nothing of tables: linear algebra, processes, workers and stored files."""
