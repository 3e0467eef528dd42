"""Read what users pass, without importing its library, or refuse it with a cure."""
