"""The log-likelihood of whole sets under the model of a table."""

from tfp_setflow.tables.table_model import TableModel

class_log_likelihoods = TableModel.score_classes
log_likelihood = TableModel.score_sets
