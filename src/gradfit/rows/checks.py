def explain_non_finite(X,y): raise ValueError
