"""Making the stand-in base from a Debian mirror, with none of Debian's tools on the host."""
