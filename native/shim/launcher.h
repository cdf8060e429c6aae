#pragma once

int start_node(char **words);
