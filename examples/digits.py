"""Classify scikit-learn's 8×8 handwritten digits."""

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from fastffnn import Network

X, y = load_digits(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(X / 16, y, stratify=y, random_state=0)

net = Network([64, 128, 10], output="softmax", seed=0)
net.fit(X_train, y_train, epochs=100)
print(f"test accuracy: {(net.predict_classes(X_test) == y_test).mean():.1%}")
