"""Made-up inputs and stand-ins for the tests."""
