"""Write recorded torch calls as a straight-line program."""
