"""Routers that are complete as they stand, so that the application can take their routes unchanged."""

from fastapi import APIRouter

from assay_app.problems import documented


def api_router(prefix: str = "", tag: str | None = None) -> APIRouter:
    """With a prefix, it is behind the gate, whose refusals it documents."""
    return APIRouter(
        prefix=prefix,
        tags=[tag] if tag else None,
        responses=documented(401, 403, 422, 429, 503) if prefix else None,
        generate_unique_id_function=lambda route: route.name,
    )
