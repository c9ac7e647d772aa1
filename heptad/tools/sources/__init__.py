"""Tools that are not written as functions here: HTTP endpoints, MCP servers, folders and OpenAPI files."""
