"""An example of wavelocus plug-ins."""
