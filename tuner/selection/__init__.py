"""From the search's best samples to one export that is proven right and faster."""
