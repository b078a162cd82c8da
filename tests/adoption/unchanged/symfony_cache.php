<?php
// Usage: php symfony_cache.php PORT
// The callers use Symfony Cache on phpredis, with a connection each. They take turns, as PHP has no threads.
// test_unchanged_clients.py explains the dialogue.
require 'Symfony/Component/Cache/autoload.php';

use Symfony\Component\Cache\Adapter\RedisAdapter;

$connect = fn () => new RedisAdapter(RedisAdapter::createConnection("redis://127.0.0.1:$argv[1]"), 'app', 1000);
$caches = array_map($connect, range(1, 64));

$loads = [];
while ($line = fgets(STDIN)) {
    if (trim($line) === 'read') {
        foreach ($caches as $cache) {
            $item = $cache->getItem('hot');
            echo $item->isHit() ? $item->get() : 'loading', "\n";
            if (!$item->isHit()) {
                $loads[] = [$cache, $item];
            }
        }
    } else {
        foreach (array_splice($loads, 0) as [$cache, $item]) {
            echo $cache->save($item->set('row')) ? $item->get() : 'not saved', "\n";
        }
    }
}
