"""What people read: tables, records of entry points, comparisons and the HTML report."""
