"""A small working implementation of celld's protocol: cells, alarms, ownership and leases."""
