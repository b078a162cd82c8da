"""All the caching: three reads, and what each change of a row does to them."""

from collections.abc import Iterator

from cguard.django import guard
from django.db.models.signals import post_delete, post_save
from django.dispatch import receiver

from .models import Category, Product

PAGE_SIZE = 20
FILTER = "product-ids"


@guard.cached(
    "product:{product_id}",
    filter=FILTER,  # An id that was never created costs no query.
    audit=0.001,  # Finds rows that the filter missed, as after a bulk_create, which sends no signal.
    tags=lambda product: f"category:{product.category_id}",
)
def get_product(product_id: int) -> Product | None:
    return Product.objects.select_related("category").filter(pk=product_id).first()


@guard.cached("category:{category_id}", tags=["category:{category_id}"])
def get_category(category_id: int) -> Category | None:
    return Category.objects.filter(pk=category_id).first()


@guard.cached("list:{category_id}:{page}", tags=["lists-of:{category_id}"])
def list_products(category_id: int, page: int) -> list[Product]:
    products = Product.objects.filter(category=category_id).order_by("name", "pk")
    return list(products[(page - 1) * PAGE_SIZE : page * PAGE_SIZE])


def product_ids() -> Iterator[int]:
    return Product.objects.values_list("pk", flat=True).iterator()


# Inside a transaction, these invalidations wait for its commit.


@receiver([post_save, post_delete], sender=Product)
def product_changed(instance: Product, created: bool = False, **_: object) -> None:
    if created:
        get_product.created(instance.pk)
    else:
        get_product.invalidate(instance.pk)
    # A new name can move every later product to another page. A product never changes its category.
    guard.invalidate_tags(f"lists-of:{instance.category_id}")


@receiver([post_save, post_delete], sender=Category)
def category_changed(instance: Category, **_: object) -> None:
    guard.invalidate_tags(f"category:{instance.pk}")  # Its own key, and each of its products.
