"""Ways to take a longer step than EM would. The loop keeps one only if F does not fall."""
