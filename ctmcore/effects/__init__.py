"""The effects of a forest's shift terms: adjusted, tuned, averaged and tested."""
