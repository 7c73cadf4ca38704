import os

SECRET_KEY, ROOT_URLCONF = "test", "shop.views"
INSTALLED_APPS = [
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "shop",
]
MIDDLEWARE = [
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
]
DEFAULT_AUTO_FIELD = "django.db.models.AutoField"
ENGINE = f"django.db.backends.{os.environ['ENGINE']}"
DATABASES = {"default": {"ENGINE": ENGINE, "HOST": "db.test", "NAME": "shop"}}
