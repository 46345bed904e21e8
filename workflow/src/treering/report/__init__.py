"""The summary, the HTML report and the manifest."""
