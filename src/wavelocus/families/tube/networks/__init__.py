"""Networks of the learned tube methods."""
