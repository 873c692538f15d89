"""A stdio MCP server that keeps a cart in its memory."""

try:
    from mcp.server.mcpserver import MCPServer
except ImportError:
    # This is the same class in mcp 1.x.
    from mcp.server.fastmcp import FastMCP as MCPServer

server, cart = MCPServer("cart", log_level="ERROR"), []


@server.tool()
def add(item: str) -> str:
    """Add an item, and list the cart."""
    cart.append(item)
    return " ".join(cart)


server.run()
