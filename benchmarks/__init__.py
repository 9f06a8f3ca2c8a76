"""Speed, memory and accuracy of stabviz. Run ``python -m benchmarks --help`` from the checkout."""
