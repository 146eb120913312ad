"""Private. Write recorded torch calls as Python source."""
