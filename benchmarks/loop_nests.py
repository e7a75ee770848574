"""Loop nests of the kinds in PolyBench and TSVC, on f64 arrays that may overlap.

`loops.py` reads each as MLIR and as C. An annotation is a shape.
"""


def product(c: (180, 190), a: (180, 210), b: (210, 190)):
    for i in range(180):
        for j in range(190):
            c[i, j] = 0.0
            for k in range(210):
                c[i, j] = c[i, j] + 1.5 * a[i, k] * b[k, j]


def batched_product(a: (20, 25, 60), c: (60, 60), s: (60,)):
    for r in range(20):
        for q in range(25):
            for p in range(60):
                s[p] = 0.0
                for k in range(60):
                    s[p] = s[p] + a[r, q, k] * c[k, p]
            for p in range(60):
                a[r, q, p] = s[p] / 30.0


def two_matvecs(s: (390,), q: (410,), a: (410, 390), p: (390,), r: (410,)):
    for i in range(410):
        q[i] = 0.0
        for j in range(390):
            s[j] = s[j] + r[i] * a[i, j]
            q[i] = q[i] + a[i, j] * p[j]


def transposed_matvec(x: (400,), a: (400, 400), y: (400,)):
    for i in range(400):
        for j in range(400):
            x[i] = x[i] + a[j, i] * y[j]


def rank_two_update(a: (300, 300), u: (300,), v: (300,), w: (300,), z: (300,)):
    for i in range(300):
        for j in range(300):
            a[i, j] = a[i, j] + u[i] * v[j] + w[i] * z[j]


def symmetric_update(c: (160, 160), a: (160, 130), b: (160, 130)):
    for i in range(160):
        for j in range(i + 1):
            c[i, j] = c[i, j] * 0.5
        for k in range(130):
            for j in range(i + 1):
                c[i, j] = c[i, j] + a[j, k] * 1.5 * b[i, k] + b[j, k] * 1.5 * a[i, k]


def triangular_product(b: (120, 140), a: (120, 120)):
    for i in range(120):
        for j in range(140):
            for k in range(i + 1, 120):
                b[i, j] = b[i, j] + a[k, i] * b[k, j]
            b[i, j] = 0.02 * b[i, j] + 0.1


def covariance(c: (120, 120), d: (140, 120)):
    for i in range(120):
        for j in range(i, 120):
            c[i, j] = 0.0
            for k in range(140):
                c[i, j] = c[i, j] + d[k, i] * d[k, j]
            c[i, j] = c[i, j] / 139.0
            c[j, i] = c[i, j]


def factorization(a: (150, 150), b: (150, 150)):
    for i in range(150):
        for j in range(150):
            a[i, j] = b[i, j] * 0.01
        a[i, i] = 3.0
    for i in range(150):
        for j in range(i):
            for k in range(j):
                a[i, j] = a[i, j] - a[i, k] * a[k, j]
            a[i, j] = a[i, j] / a[j, j]
        for j in range(i, 150):
            for k in range(i):
                a[i, j] = a[i, j] - a[i, k] * a[k, j]


def substitution(x: (400,), a: (400, 400), b: (400,)):
    for i in range(400):
        x[i] = b[i]
        for j in range(i):
            x[i] = x[i] - a[i, j] * x[j]
        x[i] = x[i] / (a[i, i] + 400.0)


def heat(a: (30, 30, 30), b: (30, 30, 30)):
    for _ in range(10):
        for i in range(1, 29):
            for j in range(1, 29):
                for k in range(1, 29):
                    b[i, j, k] = 0.25 * (
                        a[i + 1, j, k] + a[i - 1, j, k] + a[i, j + 1, k] + a[i, j, k - 1]
                    )
        for i in range(1, 29):
            for j in range(1, 29):
                for k in range(1, 29):
                    a[i, j, k] = 0.5 * (b[i, j - 1, k] + b[i, j, k + 1])


def fields(x: (100, 120), y: (100, 120), h: (100, 120)):
    for _ in range(20):
        for i in range(1, 100):
            for j in range(120):
                y[i, j] = y[i, j] - 0.5 * (h[i, j] - h[i - 1, j])
        for i in range(100):
            for j in range(1, 120):
                x[i, j] = x[i, j] - 0.5 * (h[i, j] - h[i, j - 1])
        for i in range(99):
            for j in range(119):
                h[i, j] = h[i, j] - 0.7 * (x[i, j + 1] - x[i, j] + y[i + 1, j] - y[i, j])


def gauss_seidel(a: (120, 120)):
    for _ in range(5):
        for i in range(1, 119):
            for j in range(1, 119):
                a[i, j] = (a[i - 1, j] + a[i, j - 1] + a[i, j] + a[i, j + 1] + a[i + 1, j]) / 5.0


def sweeps(p: (150, 150), u: (150, 150)):
    for i in range(150):
        for j in range(1, 150):
            p[i, j] = u[j, i] / (0.5 * p[i, j - 1] + 2.0)


def smoothing(a: (1000,), b: (1000,)):
    for _ in range(200):
        for i in range(1, 999):
            b[i] = 0.33333 * (a[i - 1] + a[i] + a[i + 1])
        for i in range(1, 999):
            a[i] = 0.33333 * (b[i - 1] + b[i] + b[i + 1])


def triad(a: (4000,), b: (4000,), c: (4000,)):
    for _ in range(100):
        for i in range(4000):
            a[i] = b[i] + 0.5 * c[i]


def dot(s: (1,), a: (2000,), b: (2000,)):
    for _ in range(100):
        s[0] = s[0] * 0.5
        for i in range(2000):
            s[0] = s[0] + a[i] * b[i]


def reordered(a: (1000,), b: (1000,), c: (1000,), d: (1000,)):
    for _ in range(100):
        for i in range(1, 999):
            a[i] = b[i - 1] + c[i] * d[i]
            b[i] = b[i + 1] * 0.5 - c[i] * d[i]


def shifted(a: (2000,), b: (2000,)):
    for _ in range(100):
        for i in range(1999):
            a[i] = a[i + 1] * 0.5 + b[i]


def reversal(a: (1500,), b: (1500,)):
    for _ in range(100):
        for i in range(1500):
            a[i] = b[1499 - i] + 1.0


def strided(a: (2000,), b: (2000,)):
    for _ in range(100):
        for i in range(1000):
            a[2 * i + 1] = a[2 * i] + b[2 * i + 1]


def decimation(a: (1000,), b: (2000,)):
    for _ in range(100):
        for i in range(1000):
            a[i] = b[2 * i] + b[2 * i + 1]


def recurrence(a: (1000,), b: (1000,), c: (1000,)):
    for _ in range(50):
        for i in range(1, 1000):
            a[i] = a[i] * 0.5 + c[i]
            b[i] = b[i - 1] * 0.5 + a[i]


def columns(a: (200, 200), b: (200, 200)):
    for i in range(200):
        for j in range(1, 200):
            a[j, i] = a[j - 1, i] * 0.5 + b[j, i]


def transposition(a: (200, 200), b: (200, 200)):
    for i in range(200):
        for j in range(200):
            a[i, j] = b[j, i]
