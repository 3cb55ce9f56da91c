"""A read-only web page that shows the cluster now, or at any retained moment."""
