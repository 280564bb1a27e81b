"""Swagger UI at `/docs`. Admins paste keys into it, so the outside script is pinned by its hash."""

from fastapi import APIRouter
from fastapi.responses import HTMLResponse

router = APIRouter(include_in_schema=False)

SWAGGER = "https://cdn.jsdelivr.net/npm/swagger-ui-dist@5.36.0"
PAGE = f"""<!doctype html>
<html lang="en">
<title>Preceptor's API</title>
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="stylesheet" href="{SWAGGER}/swagger-ui.css" crossorigin="anonymous"
  integrity="sha384-z/AtSaOHGn5MJ5auAHXUypohywlIWLBZo1jeGmhdpVIbCnFhxAH92cwdV41oyINc">
<div id="api">If nothing loads, the schema is at <a href="openapi.json">openapi.json</a>.</div>
<script src="{SWAGGER}/swagger-ui-bundle.js" crossorigin="anonymous"
  integrity="sha384-fUpRgC19yPykTqzdrUbdAg8NTiu16NEKf9U12J+IJWCg8/1mEI8f2+PEIz60Wyd+"></script>
<script>SwaggerUIBundle({{url: "openapi.json", dom_id: "#api", validatorUrl: null}})</script>
</html>"""


@router.get("/docs")
async def docs() -> HTMLResponse:
    return HTMLResponse(PAGE)
