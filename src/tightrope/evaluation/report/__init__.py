"""Reports: tables and charts as plain data, and the page that shows them."""
