"""Runs jobs: on Celery when deployed, on a local loop when embedded."""
