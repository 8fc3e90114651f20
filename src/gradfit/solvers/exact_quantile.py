import math
from dataclasses import replace
import numpy as np
from gradfit.solvers.basis import find_basis
from gradfit.solvers.collapse import *
from gradfit.solvers.pilot import first_guess
BAND=2.5; LEAST=20; DIRECT=(60,2500); TAIL=.7; KEEP=2.5
def optimum(rows,basis,quantile,seed):
    rank=len(basis.lines)
    if rows.n < DIRECT[0] * rank + DIRECT[1]:
        return solve_directly(rows,basis,quantile)
    count=BAND*math.sqrt(rows.n*rank); tail=rows.n*min(quantile,1-quantile)
    thin = tail < TAIL*count
    if thin: count=max(KEEP*tail, LEAST*rank)
    guess=None
    while count<rows.n/2:
        level,side=quantile,0.
        if thin:
            side=math.copysign(1.,quantile-.5); level=.5+side*(.5-count/2/rows.n)
        guess,jitter=first_guess(rows,basis,level,count,seed)
        goal=Goal(level,np.zeros(rows.width),count,int(max(rows.n/8,4*count)),12,jitter,side)
        a=solve_near(rows,basis,guess,goal,quantile)
        if a is not None and a.bounded: return a
        count*=WIDEN; seed+=1
    return solve_directly(rows,basis,quantile)

def fit(rows, quantile, seed=0):
    gram = rows.gram(); W = gram[0, 0]
    basis = find_basis(rows, gram[:-1, :-1] / W, W)
    a=optimum(rows,basis,quantile,seed)
    c = a.check or rows.check(a.band, quantile, a.coef, a.positions, a.duals, 0.0, 0)
    return c.loss, c.gap / c.loss, float(np.linalg.norm(basis.lines @ c.imbalance) / W**.5)
