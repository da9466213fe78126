"""What a dispatch is: its graph, its loop nest, its family, and what it must compute."""
