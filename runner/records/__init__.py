"""What is stored: results, plans and reports, ours and Harbor's."""
