"""Opens what a spec names, and cuts its missing runs into shards."""
