"""From a suite's file to its cases."""
