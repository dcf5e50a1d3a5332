"""An MCP server to try the environment on: `pip install "mcp>=2"`, then `python server.py [PORT]`."""

import sys

from mcp.server.mcpserver import MCPServer

server = MCPServer("arithmetic")


@server.tool()
def multiply(a: int, b: int) -> int:
    """Multiplies two whole numbers."""
    return a * b


if __name__ == "__main__":
    server.run("streamable-http", port=int(sys.argv[1]) if sys.argv[1:] else 8000)
